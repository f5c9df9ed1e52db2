// Serves Bull Board for the queue "mail". Nothing here knows that the producer and the worker are written in Go.
'use strict';

const { createBullBoard } = require('@bull-board/api');
const { BullMQAdapter } = require('@bull-board/api/bullMQAdapter');
const { ExpressAdapter } = require('@bull-board/express');
const { Queue } = require('bullmq');
const express = require('express');

const { REDIS_URL = 'redis://127.0.0.1:6379', PORT = '3000' } = process.env;

const mail = new Queue('mail', { connection: { url: REDIS_URL } });
mail.on('error', (err) => console.error(`Redis: ${err.message}`));

const serverAdapter = new ExpressAdapter();
createBullBoard({ queues: [new BullMQAdapter(mail)], serverAdapter });

// Bull Board has no login and can delete jobs, so it listens on loopback only.
const server = express()
  .use(serverAdapter.getRouter())
  .listen(Number(PORT), '127.0.0.1', (err) => {
    if (err) throw err;
    console.log(`Bull Board is at http://127.0.0.1:${server.address().port}/queue/mail`);
  });
