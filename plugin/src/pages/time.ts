// Grafana's time range, which is in the address as on a dashboard: `from`, `to` and `timezone`.
import { dateTime, getTimeZoneInfo, isDateTime, rangeUtil, type RawTimeRange, type TimeRange } from '@grafana/data';
import { config, locationService } from '@grafana/runtime';

export const TIME_PARAMS = ['from', 'to', 'timezone'];
const DEFAULT_RANGE = { from: 'now-24h', to: 'now' };

/** As Grafana names it: `browser`, `utc` or a place. */
export function timeZone(): string {
  const zone = locationService.getSearch().get('timezone') || config.bootData.user.timezone;
  return zone && getTimeZoneInfo(zone, Date.now()) ? zone : 'browser';
}

export function timeRange(): TimeRange {
  const end = (name: 'from' | 'to') => {
    const text = locationService.getSearch().get(name) || DEFAULT_RANGE[name];
    return text.startsWith('now') ? text : dateTime(/^\d+$/.test(text) ? Number(text) : text);
  };
  const range = rangeUtil.convertRawToRange({ from: end('from'), to: end('to') }, timeZone());
  // As on a dashboard, a range that cannot be read gives way to the default, which the picker then shows.
  return range.from?.isValid() && range.to?.isValid() ? range : rangeUtil.convertRawToRange(DEFAULT_RANGE);
}

export function setTimeRange({ from, to }: RawTimeRange) {
  const text = (end: RawTimeRange['from']) => (isDateTime(end) ? end.toISOString() : end);
  locationService.partial({ from: text(from), to: text(to), before: null });
}
