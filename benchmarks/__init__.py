"""Speed comparisons and the findings. None of this is installed with dflsim."""
