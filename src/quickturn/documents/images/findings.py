"""What images and scans put on the review list."""

DOUBTFUL_BELOW = 0.8  # of a line's confidence
DOUBTFUL_READING = "It may have been misread."
SMALL_BELOW = 0.55  # of the original's size
SET_SMALL = "It had to be set very small to fit."
FIRST_FRAME_ONLY = "Only the first frame was translated, and the result has no other."
