"""The dynamic layers, in the modules that pickles name."""
