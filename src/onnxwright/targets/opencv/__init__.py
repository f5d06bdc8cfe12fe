"""The DNN module of OpenCV."""
