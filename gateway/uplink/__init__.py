"""Carries every class to a receiver, and learns from it when each packet was delivered.

protocol   the session's messages, and their parser
stream     a class's packets as bytes
packing    those bytes in chunks, compressed while that pays
outflow    a class's bytes that have yet to go to the carrier
session    the gateway's end of the session
pacing     how much may leave, and the guard on the link
carriers   QUIC and TCP, which authenticate the two ends and move each class's bytes
link       all that, as the slot loop sees it
receiver   the far end

The first six have no socket or clock.
"""
