"""The layout of a zone's flow averages: four quantities, each with three time constants.

User-defined policies index `FlowState.recent` with these constants, so their names are public.
"""

import numpy as np

LEAVING = 0  # outflow over the stop line, in vehicles per second
COMING = 1  # inflow into the zone, in vehicles per second
QUEUEING = 2  # queue length, in vehicles
GREEN = 3  # fraction of the lane's traffic whose link is green

SPANS_S = np.array([7.0, 30.0, 200.0])  # time constants of the exponential moving averages
RECENT_SHAPE = (4, len(SPANS_S))
