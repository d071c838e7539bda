import { PanelPlugin, type PanelProps } from '@grafana/data';
import React, { useCallback } from 'react';

import { scopeKey, scopeName } from '#ui/scopes.js';
import type { Scope } from '#ui/types.js';

import { Configured } from '../Configured';
import { Enclosure } from '../Enclosure';
import { sidecarApi } from '../proxy';
import { loadSettings, type Settings } from '../settings';
import { DEFAULTS, namesIn, type Options, withDefaults } from './options';
import { type Choice, watch } from './watch';

function Panel({ options, width, height, replaceVariables }: PanelProps<Options>) {
  const { environment, tenant, ...rest } = withDefaults(options);
  const choice: Choice = { ...rest, environments: namesIn(environment, replaceVariables), tenants: namesIn(tenant, replaceVariables) };
  return (
    <div style={{ width, height, overflow: 'auto' }}>
      <Configured>{(settings) => <Watched settings={settings} choice={JSON.stringify(choice)} />}</Configured>
    </div>
  );
}

/** The choice comes as JSON, so that only a real change starts the watch anew. */
function Watched({ settings, choice }: { settings: Settings; choice: string }) {
  const fill = useCallback((element: HTMLElement) => watch(element, sidecarApi(settings), JSON.parse(choice)), [settings, choice]);
  return <Enclosure fill={fill} />;
}

async function knownScopes() {
  const { scopes } = await sidecarApi(await loadSettings()).get('scopes');
  return (scopes as Scope[]).map((scope) => ({ value: scopeKey(scope), label: scopeName(scope) }));
}

const NARROWS = 'A dashboard variable or one name, which narrows the scopes. A variable that the dashboard lacks narrows nothing.';

export const plugin = new PanelPlugin<Options>(Panel).setPanelOptions((editor) =>
  editor
    .addRadio({
      path: 'mode',
      name: 'Show',
      defaultValue: DEFAULTS.mode,
      settings: {
        options: [
          { value: 'active', label: 'Active trajectories' },
          { value: 'calls', label: 'Model calls in flight' },
        ],
      },
    })
    .addMultiSelect<string, { options: []; getOptions: typeof knownScopes }>({
      path: 'scopes',
      name: 'Scopes',
      description: 'None means all.',
      // The panel itself says why the sidecar does not answer.
      settings: { options: [], getOptions: () => knownScopes().catch(() => []) },
    })
    .addTextInput({ path: 'environment', name: 'Environment', description: NARROWS, defaultValue: DEFAULTS.environment })
    .addTextInput({ path: 'tenant', name: 'Tenant', description: NARROWS, defaultValue: DEFAULTS.tenant })
    .addNumberInput({ path: 'seconds', name: 'Seconds between updates', defaultValue: DEFAULTS.seconds, settings: { min: 1, max: 3600 } })
);
