"""Whether an unpenalised fit has a finite answer, and if not, which columns are to blame."""
