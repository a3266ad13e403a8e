"""`csac-gateway receive`: the far end of the uplink. Only `service` has a socket or a clock.

inbox      one class of one site, from bytes in any order to packets
outlet     one egress, which inboxes take turns at
sites      admits gateways, and tells them what has been delivered
standing   what a site has said of itself
service    runs those from start to stop, with `metrics` and `status`
"""
