"""Convolution, BatchNorm, attention and recurrent layers through cuDNN."""
