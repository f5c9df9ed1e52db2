// Adds 200 charges, 100 refunds, and one charge that can never be booked.
'use strict';

const { Queue } = require('bullmq');

async function main() {
  const connection = { url: process.env.REDIS_URL ?? 'redis://localhost:6379' };
  const queue = new Queue('payments', { connection, defaultJobOptions: { attempts: 3 } });
  const jobs = (count, name, cents) => Array.from({ length: count }, (_, i) => ({ name, data: { account: `a${i}`, cents } }));
  try {
    await queue.addBulk([...jobs(200, 'charge', 500), ...jobs(100, 'refund', 200), ...jobs(1, 'charge', 0)]);
  } finally {
    await queue.close();
  }
}

main().catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
