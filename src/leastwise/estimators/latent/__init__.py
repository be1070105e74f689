"""What PCR and PLS share: both are least squares on a few components of X."""
