"""Array operations: boxes, anchors, NMS, convolution and batch normalization."""
