import { PageLayoutType } from '@grafana/data';
import { PluginPage } from '@grafana/runtime';
import React, { useCallback, useLayoutEffect, useRef, useSyncExternalStore } from 'react';

import { Configured } from '../Configured';
import { Enclosure } from '../Enclosure';
import { currentPlace, onNavigation } from '../place';
import type { Settings } from '../settings';
import { mountPages } from './host';
import { TimePicker } from './TimePicker';

export default function Root() {
  const place = useSyncExternalStore(onNavigation, currentPlace);
  const id = place?.match(/^trajectories\/(\w{1,12})/)?.[1];
  return (
    <PluginPage layout={PageLayoutType.Custom} pageNav={id ? { text: id } : undefined}>
      <Configured>{(settings) => <Pages settings={settings} />}</Configured>
    </PluginPage>
  );
}

function Pages({ settings }: { settings: Settings }) {
  const frame = useRef<HTMLDivElement>(null);
  const fill = useCallback((element: HTMLElement) => mountPages(element, settings), [settings]);
  // The pages scroll inside themselves. Grafana's layouts differ by version, and not all give a page a height.
  useLayoutEffect(() => {
    const element = frame.current!;
    const fit = () => (element.style.height = `calc(100dvh - ${element.getBoundingClientRect().top + scrollY}px)`);
    const observer = new ResizeObserver(() => requestAnimationFrame(fit));
    observer.observe(element.parentElement ?? document.body);
    fit();
    return () => observer.disconnect();
  }, []);
  return (
    <div ref={frame} style={{ flex: 'none' }}>
      <Enclosure fill={fill}>
        <TimePicker />
      </Enclosure>
    </div>
  );
}
