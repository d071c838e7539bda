// Grafana as the host of the sidecar's pages.
import { config } from '@grafana/runtime';

import { mount } from '#ui/app.js';
import { h } from '#ui/dom.js';
import { exploreUrl } from '#ui/explore.js';
import { setTimeZone } from '#ui/format.js';

import { currentPlace, navigation, onNavigation } from '../place';
import { sidecarApi } from '../proxy';
import { type Settings, whyReadOnly } from '../settings';
import { TIME_PARAMS, timeRange, timeZone } from './time';

export function mountPages(element: HTMLElement, settings: Settings): () => void {
  const followTimeZone = () => setTimeZone(timeZone() === 'browser' ? undefined : timeZone());
  followTimeZone();
  const pages = mount(element, {
    ...navigation,
    api: sidecarApi(settings),
    whyReadOnly: whyReadOnly(settings),
    place: () => currentPlace() ?? '',
    carried: [...TIME_PARAMS, 'orgId', 'kiosk'],
    time: {
      range() {
        const { from, to } = timeRange();
        return { since: from.toISOString(), until: to.toISOString() };
      },
      picker: h('slot', { key: 'time' }),
    },
    traceUrl: settings.tempoUid ? (trajectory) => exploreUrl(config.appSubUrl, settings.tempoUid, trajectory) : undefined,
  });
  const stopListening = onNavigation(() => {
    if (currentPlace() !== undefined) {
      followTimeZone();
      pages.placeChanged();
    }
  });
  return () => {
    stopListening();
    pages.unmount();
  };
}
