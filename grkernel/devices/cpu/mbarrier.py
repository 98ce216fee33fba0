"""The 64 bits of an mbarrier. A GPU's are opaque, so the layout is ours.

Each update adds one number to the word. The bit above the pending count takes its borrow, and the
transaction count, which is signed, is on top.
"""

MOST = 2**20 - 1  # of any count; also the mask of the pending one, which starts at bit 0
EXPECTED, PHASE, TRANSACTIONS = 21, 41, 42  # their lowest bits
OUTSTANDING = ~(2**TRANSACTIONS - 2**EXPECTED)  # A phase completes when these bits are all 0.
