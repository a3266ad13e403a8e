"""`send NAME COUNT` returns once the alarms are safe. `expect NAME COUNT` wants them, in order."""

import sys

from gateway import Consumer, Producer

PATIENCE_S = 600

action, name, count = sys.argv[1:]
alarms = [f"{name} {number}".encode() for number in range(int(count))]
if action == "send":
    with Producer("tcp://127.0.0.1:5560", framing="acknowledged") as producer:
        producer.send_all(alarms)
        producer.wait(timeout=PATIENCE_S)
        assert (producer.safe, producer.dropped) == (len(alarms), 0)
else:
    with Consumer("tcp://127.0.0.1:5570", framing="acknowledged") as consumer:
        for alarm in alarms:
            got = b""
            while not got.startswith(name.encode()):  # a cut or a restart may repeat earlier ones
                got = consumer.receive(timeout=PATIENCE_S)
            assert got == alarm, f"{got} came in the place of {alarm}"
        consumer.acknowledge()
print(f"{action}: all {count} of {name}")
