"""One acknowledged connection from a gateway to the far end.

protocol   the messages, and their parser
sender     the gateway's end: connects, keeps what is unacknowledged, and sends it again
channel    one class's packets, cut into messages
receiver   the far end: admits sites, and acknowledges
delivery   one class's packets at the far end, on their way to its consumer
"""
