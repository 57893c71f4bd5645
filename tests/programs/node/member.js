// A group's member on KafkaJS, by the command line in tests/README.md.

import { once } from "node:events";
import { writeSync } from "node:fs";
import process from "node:process";
import { parseArgs } from "node:util";

import kafkajs from "kafkajs";

const flags = ["bootstrap", "group", "name", "protocol", "session-ms", "topic"];
const { values: options } = parseArgs({
  options: Object.fromEntries(flags.map((flag) => [flag, { type: "string" }])),
});
if (options.protocol !== "eager") {
  throw new Error(`unknown protocol ${options.protocol}`);
}

function report(...words) {
  writeSync(1, `${[options.name, ...words].join(" ")}\n`);
}

// The default logger writes to standard output.
function logToStandardError({ log }) {
  writeSync(2, `${JSON.stringify(log)}\n`);
}

const consumer = new kafkajs.Kafka({
  brokers: options.bootstrap.split(","),
  clientId: options.name,
  logCreator: () => logToStandardError,
}).consumer({
  groupId: options.group,
  sessionTimeout: Number(options["session-ms"]),
  heartbeatInterval: 300,
  // It sends heartbeats only between fetches.
  maxWaitTimeInMs: 300,
});

let owned = [];
consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
  owned = payload.memberAssignment[options.topic] ?? [];
  owned.forEach((partition) => report("assigned", options.topic, partition));
});
consumer.on(consumer.events.REBALANCING, () => {
  owned.splice(0).forEach((partition) => report("revoked", options.topic, partition));
});
consumer.on(consumer.events.CRASH, () => process.exit(1));

let isDismissed = false;
await consumer.connect();
await consumer.subscribe({ topics: [options.topic], fromBeginning: true });
await consumer.run({
  eachBatchAutoResolve: false,
  eachBatch: async ({ batch, resolveOffset }) => {
    for (const { offset } of isDismissed ? [] : batch.messages) {
      report("read", batch.topic, batch.partition, offset);
      resolveOffset(offset);
    }
  },
});

await once(process.stdin.resume(), "end");
isDismissed = true;
report("leaving");
await consumer.disconnect();
