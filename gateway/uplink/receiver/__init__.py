"""`csac-gateway receive`: the far end of the uplink.

sites      admits gateways, and acknowledges what they send
delivery   one class's packets, on their way to its consumer
service    runs those from start to stop, with `metrics`
"""
