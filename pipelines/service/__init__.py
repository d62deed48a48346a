"""What the page and the command line both call: submitting, limits, the queue and chat."""
