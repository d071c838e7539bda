// The plugin in a real Grafana, over the compose stack's sample agents.
import { expect, test } from '@grafana/plugin-e2e';
import type { Page } from '@playwright/test';

const pluginId = 'outrider-agents-app';
const API = `/api/plugin-proxy/${pluginId}/api`;
const key = process.env.OUTRIDER_STOP_KEY!;

/** Repeats `attempt` on the busiest run, since a sample agent may end at any moment. */
async function withARun(page: Page, attempt: (id: string) => Promise<void>) {
  await expect(async () => {
    const { trajectories } = await (await page.request.get(`${API}/active`)).json();
    await attempt(trajectories[0].id);
  }).toPass();
}

test('the provisioned connection works @admin', async ({ page, gotoAppConfigPage }) => {
  await gotoAppConfigPage({ pluginId });
  await page.getByRole('button', { name: 'Save and test' }).click();
  await expect(page.getByText('accepts both tokens')).toBeVisible();
});

test('the overview has the panel in both modes @viewer', async ({ page, gotoDashboardPage }) => {
  await gotoDashboardPage({ uid: 'outrider-overview' });
  await expect(page.getByRole('list', { name: 'By grade' })).toBeVisible();
  await expect(page.getByText('No model call is in flight').or(page.getByRole('columnheader', { name: 'Elapsed' }))).toBeVisible();
});

test('events stream through the proxy while the run goes on @viewer', async ({ page, gotoAppPage }) => {
  await gotoAppPage({ pluginId, path: '/trajectories' });
  await withARun(page, async (id) => {
    const statuses = await page.evaluate(async (url) => {
      const { value } = await (await fetch(url)).body!.getReader().read();
      const first = /"status":"(\w+)"/.exec(new TextDecoder().decode(value))?.[1];
      return [first, (await (await fetch(url.replace('/frames', ''))).json()).status];
    }, `${API}/trajectories/${id}/frames`);
    expect(statuses).toEqual(['running', 'running']);
  });
});

test('a trace links to its trajectory @editor', async ({ page, gotoAppPage }) => {
  await gotoAppPage({ pluginId, path: '/history?status=completed' });
  await page.locator('tbody a').last().click();
  const explore = await page.getByRole('link', { name: 'Open in Explore' }).getAttribute('href');
  const trajectory = /[0-9a-f]{32}/.exec(explore!)![0];
  await page.goto(explore!);
  await page.getByText('Open trajectory').first().click();
  await expect(page).toHaveURL(new RegExp(`/a/${pluginId}/trajectories/${trajectory}`));
});

test('a Viewer cannot stop a run @viewer', async ({ page }) => {
  await withARun(page, async (id) => {
    expect((await page.request.post(`${API}/stop?id=${id}`, { data: { key } })).status()).toBe(403);
  });
});

test('an Editor stops a run, and the audit log says who @editor', async ({ page, gotoAppPage }) => {
  await withARun(page, async (id) => {
    await gotoAppPage({ pluginId, path: `/trajectories/${id}/stop` });
    await page.getByLabel('Stop key').fill(key, { timeout: 5000 });
    await page.keyboard.press('Enter');
    await expect(page.getByText('The stop was accepted.')).toBeVisible({ timeout: 5000 });
  });
  await gotoAppPage({ pluginId, path: '/holds' });
  await expect(page.getByText('e2e-editor via Grafana').first()).toBeVisible();
});
