import { config } from '@grafana/runtime';
import { Alert, LinkButton, LoadingPlaceholder, Stack } from '@grafana/ui';
import React, { type ReactNode, useEffect, useState } from 'react';

import { loadSettings, messageOf, type Settings, whyUnusable } from './settings';

/** Shows its children once the settings have come. */
export function WithSettings({ children }: { children: (settings: Settings) => ReactNode }) {
  const [settings, setSettings] = useState<Settings>();
  const [failure, setFailure] = useState('');
  useEffect(() => {
    // New settings mount the pages anew, so the answer to an effect that was undone must not count.
    let isWanted = true;
    loadSettings().then(
      (loaded) => isWanted && setSettings(loaded),
      (error) => isWanted && setFailure(messageOf(error))
    );
    return () => {
      isWanted = false;
    };
  }, []);
  if (failure) {
    return <Alert title="Outrider's settings could not be read. Reload the page to try again.">{failure}</Alert>;
  }
  return settings ? <>{children(settings)}</> : <LoadingPlaceholder text="Loading…" />;
}

/** Shows its children if the settings will do, and else what they lack. */
export function Configured({ children }: { children: (settings: Settings) => ReactNode }) {
  return <WithSettings>{(settings) => (whyUnusable(settings) ? <SetUp lack={whyUnusable(settings)} /> : children(settings))}</WithSettings>;
}

function SetUp({ lack }: { lack: string }) {
  const isAdmin = config.bootData.user.orgRole === 'Admin';
  return (
    <div style={{ padding: 8 }}>
      <Alert severity="info" title="Outrider is not set up yet">
        <Stack direction="column" alignItems="flex-start">
          <span>
            {lack} {!isAdmin && "Ask a Grafana admin to open Outrider's Configuration page."}
          </span>
          {isAdmin && <LinkButton href={`${config.appSubUrl}/plugins/${PLUGIN_ID}`}>Open the configuration</LinkButton>}
        </Stack>
      </Alert>
    </div>
  );
}
