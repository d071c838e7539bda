// Grafana loads this on every page, for the trace link. The rest comes when it is shown.
import { AppPlugin } from '@grafana/data';
import React, { type ComponentType, lazy, Suspense } from 'react';

import { traceLink } from './traceLink';

function onDemand(load: () => Promise<{ default: ComponentType }>) {
  const Loaded = lazy(load);
  return function OnDemand() {
    return (
      <Suspense fallback={null}>
        <Loaded />
      </Suspense>
    );
  };
}

export const plugin = new AppPlugin().setRootPage(onDemand(() => import('./pages/Root'))).addConfigPage({
  id: 'configuration',
  title: 'Configuration',
  icon: 'cog',
  body: onDemand(() => import('./config/ConfigPage')),
});

// Grafana 11.0 has only the older call, and 12 only the newer.
const older = plugin as unknown as { addLink?: unknown; configureExtensionLink(link: object): void };
if (older.addLink) {
  plugin.addLink(traceLink);
} else {
  older.configureExtensionLink({ ...traceLink, extensionPointId: 'grafana/explore/toolbar/action' });
}
