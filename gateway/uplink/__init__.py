"""A gateway's end of one acknowledged connection to a receiver.

protocol   the messages, and their parser
sender     connects, keeps what is unacknowledged, and sends it again
channel    one class's packets, cut into messages
"""
