// A stand-in for Grafana's front end, on its real packages. It loads the built plugin with SystemJS, as Grafana does.
import 'systemjs/dist/system.js';
import 'systemjs/dist/extras/amd.js';

import * as data from '@grafana/data';
import * as runtime from '@grafana/runtime';
import * as ui from '@grafana/ui';
import React, { type ReactNode, useEffect, useState, useSyncExternalStore } from 'react';
import { createRoot } from 'react-dom/client';

const { config, locationService } = runtime;
const ID = 'outrider-agents-app';
const TEMPO = { uid: 'tempo', name: 'Tempo', type: 'tempo', meta: { info: { logos: { small: '' } } } };
/** For the tests: what the plugin registered, and the keys that reached Grafana's shortcuts. */
const seen = { react: React.version, app: {} as any, panel: {} as any, keys: [] as string[], setTheme: (_: string) => {} };

/** Grafana asks once, and keeps the answer until it is loaded anew. */
let wasEnabled = false;

async function request(method: string, url: string, body?: object) {
  const reply = await fetch(config.appSubUrl + url, { method, body: JSON.stringify(body) });
  const answer = await reply.json();
  return reply.ok ? answer : Promise.reject({ status: reply.status, data: answer });
}

/** Variables are in the address, as `var-NAME`. */
function replaceVariables(text: string, _: unknown, format: (values: string[]) => string) {
  return text.replace(/\$(\w+)/g, (whole, name) => {
    const values = locationService.getSearch().getAll(`var-${name}`);
    return !values.length ? whole : values[0] === '$__all' ? '.*' : format(values);
  });
}

function Dashboard() {
  const panels: any[] = JSON.parse(locationService.getSearch().get('panels') ?? '[]');
  const Panel = seen.panel.panel;
  return (
    <div style={{ display: 'flex', flexWrap: 'wrap', gap: 8, padding: 16 }}>
      {panels.map(({ title, options, width = 560, height = 330 }) => (
        <div key={title} data-panel={title}>
          <ui.PanelChrome title={title} width={width} height={height}>
            {(width, height) => <Panel {...{ options, width, height, replaceVariables }} />}
          </ui.PanelChrome>
        </div>
      ))}
    </div>
  );
}

function page(path: string): ReactNode {
  if (path.startsWith(`/a/${ID}`)) {
    return wasEnabled ? <seen.app.root /> : <p>Application Not Enabled</p>;
  }
  if (path === `/plugins/${ID}`) {
    return <div style={{ padding: 32 }}>{React.createElement(seen.app.configPages[0].body)}</div>;
  }
  return path.startsWith('/d/') ? <Dashboard /> : <p>Another part of Grafana</p>;
}

function Grafana() {
  const history = locationService.getHistory();
  const { pathname } = useSyncExternalStore((changed) => history.listen(changed), locationService.getLocation);
  const [mode, setMode] = useState(config.bootData.user.theme);
  const theme = React.useMemo(() => data.createTheme({ colors: { mode: mode as 'dark' } }), [mode]);
  useEffect(() => void (seen.setTheme = setMode), []);
  return (
    <data.ThemeContext.Provider value={theme}>
      <ui.GlobalStyles />
      <header style={{ height: 40, padding: '9px 16px', background: theme.colors.background.primary, borderBottom: `1px solid ${theme.colors.border.weak}` }}>
        A stand-in for Grafana {config.buildInfo.version}, on React {React.version}
      </header>
      {page(pathname)}
      <ui.PortalContainer />
    </data.ThemeContext.Provider>
  );
}

async function start() {
  runtime.setBackendSrv({ get: (url: string) => request('GET', url), post: (url: string, body: object) => request('POST', url, body) } as any);
  runtime.setDataSourceSrv({ getList: () => [TEMPO], getInstanceSettings: (uid: string) => (uid === 'tempo' ? TEMPO : undefined) } as any);
  document.addEventListener('keydown', ({ key }) => seen.keys.push(key));
  // Grafana follows a link without a target by itself.
  document.addEventListener('click', (event) => {
    const href = (event.target as Element).closest('a:not([target])')?.getAttribute('href');
    if (href && !event.defaultPrevented) {
      event.preventDefault();
      locationService.push(href.replace(config.appSubUrl, ''));
    }
  });

  // Only what Grafana 11.0 provides too: the plugin fails to load if it asks for more.
  const shared = { react: React, '@grafana/data': data, '@grafana/runtime': runtime, '@grafana/ui': ui };
  for (const [name, module] of Object.entries(shared)) {
    System.addImportMap({ imports: { [name]: `package:${name}` } });
    System.set(`package:${name}`, { ...module, default: module, __useDefault: true } as any);
  }
  const load = async (path: string) => (await System.import(`${config.appSubUrl}/public/plugins/${ID}/${path}`)).plugin;
  [seen.app, seen.panel] = await Promise.all([load('module.js'), load('panel/module.js')]);
  wasEnabled = (await request('GET', `/api/plugins/${ID}/settings`)).enabled;
  Object.assign(window, { seen, data, runtime });
  createRoot(document.getElementById('reactRoot')!).render(
    <React.StrictMode>
      <Grafana />
    </React.StrictMode>
  );
}

start();
