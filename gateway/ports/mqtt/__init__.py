"""MQTT, in a process of its own, so that Python's work on each message never delays a slot.

That process, the *bridge*, is a client of the acknowledged framing. It holds nothing that its
broker or its parent does not also hold, so it may be killed at any time.

bridge, plan, standing   in the parent: keeps the bridge running, what it is to do, and how it fares
__main__                 the bridge's loop
subscriber, publisher    a class's ingress, and its egress
end, client              what those share: reaching a broker again and again; one connection
message, credentials     a message as a packet; the files that `[mqtt]` names
"""
