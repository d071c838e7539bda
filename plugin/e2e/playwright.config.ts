// For the compose stack, which must be up. Its secrets come from compose/.env.
import { createRequire } from 'node:module';
import { dirname, resolve } from 'node:path';

import type { PluginOptions } from '@grafana/plugin-e2e';
import { defineConfig } from '@playwright/test';

process.loadEnvFile(resolve(import.meta.dirname, '../../compose/.env'));
const signIn = resolve(dirname(createRequire(import.meta.url).resolve('@grafana/plugin-e2e')), 'auth');
const admin = { user: 'admin', password: process.env.GRAFANA_ADMIN_PASSWORD! };
// The sign-in step makes these two users in the stack's Grafana.
const users = {
  admin,
  editor: { user: 'e2e-editor', password: admin.password, role: 'Editor' as const },
  viewer: { user: 'e2e-viewer', password: admin.password, role: 'Viewer' as const },
};

export default defineConfig<PluginOptions>({
  timeout: 120_000,
  expect: { timeout: 30_000 },
  workers: 1,
  use: { baseURL: process.env.GRAFANA_URL ?? 'http://localhost:3000', grafanaAPICredentials: admin },
  projects: Object.entries(users).flatMap(([role, user]) => [
    { name: `sign in as ${role}`, testDir: signIn, testMatch: /.*\.js/, use: { user } },
    {
      name: role,
      grep: new RegExp(`@${role}`),
      dependencies: [`sign in as ${role}`],
      use: { user, storageState: `playwright/.auth/${user.user}.json` },
    },
  ]),
});
