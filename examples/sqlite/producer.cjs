// Adds three orders with plain BullMQ, and waits for the Go worker's answers.
'use strict';

const { Queue, QueueEvents } = require('bullmq');

async function main() {
  const connection = { url: process.env.REDIS_URL ?? 'redis://localhost:6379' };
  const queue = new Queue('orders', { connection });
  const events = new QueueEvents('orders', { connection, lastEventId: '0' });
  try {
    for (const item of ['tea', 'milk', 'scones']) {
      const job = await queue.add('order', { item, quantity: 2 }, { attempts: 3 });
      const { number } = await job.waitUntilFinished(events);
      console.log(`${item}: order number ${number}`);
    }
  } finally {
    await Promise.all([events.close(), queue.close()]);
  }
}

main().catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
