// Goes through Bull Board as an operator would. Arguments: Chromium's path, the queue's page, a screenshot's path or ''.
'use strict';

const { chromium } = require('playwright-core');

const [executablePath, url, screenshot] = process.argv.slice(2);

async function browse(page) {
  const see = async (...texts) => {
    for (const text of texts) await page.getByText(text).filter({ visible: true }).first().waitFor();
  };
  const open = (status) => page.locator(`a[href*="status=${status}"]`).first().click();
  const tab = (name) => page.getByText(name, { exact: true }).filter({ visible: true }).first().click();

  await page.goto(url);
  console.log('saw: opened');

  await open('delayed');
  await see('reminder', 'later@example.com');
  console.log('saw: delayed');

  await open('completed');
  await see('welcome', 'new@example.com', 'accepted', '100%');
  await tab('Logs');
  await see('rendered the mail for new@example.com');
  console.log('saw: completed');

  await open('failed');
  await see('invoice', '60%');
  await tab('Data');
  await see('full@example.com');
  await tab('Logs');
  await see('rendered the mail for full@example.com');
  await tab('Error');
  await see('send to full@example.com: the mailbox is full');
  if (screenshot) await page.screenshot({ path: screenshot, animations: 'disabled' });
  console.log('saw: failed');

  // The Retry button is the first in the job's header. It has an icon and no name, but the dialog says what it does.
  await page.getByRole('link', { name: '#2 invoice' }).locator('xpath=following::button[1]').click();
  await see('retry this job?');
  await page.getByRole('button', { name: 'Confirm' }).click();
  await open('completed');
  await see('invoice', /attempt:\s*2/);
  console.log('saw: retried');
}

async function main() {
  const browser = await chromium.launch({ executablePath });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 590 }, locale: 'en-US' });
    page.setDefaultTimeout(60_000);
    // Nothing but the board is to be asked for, web fonts included.
    await page.route((target) => target.host !== new URL(url).host, (route) => route.abort());
    await browse(page).catch(async (err) => {
      console.error(await page.locator('body').ariaSnapshot());
      throw err;
    });
  } finally {
    await browser.close();
  }
}

main().catch((err) => {
  console.error(err);
  process.exitCode = 1;
});
