// Convolutions in which each channel has one filter of its own.
#pragma once

#include "graph/plan/convolution.h"

bool depthwise_suits(const struct convolution *convolution);

// Computes one channel, in every image. `tensors` is by role, and `item` is the size of a float or a double.
void depthwise_run(const struct convolution *convolution, char *const *tensors, int64_t item, int64_t channel,
                   void *scratch);
