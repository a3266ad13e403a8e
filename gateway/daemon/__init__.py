"""The running gateway: the slot loop, and the threads that observe and control it."""
