"""What every other part of labkit builds on."""
