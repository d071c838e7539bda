// Where the pages are in Grafana. A place is such as `trajectories?grade=heavy`.
import { config, locationService } from '@grafana/runtime';

/** Grafana's router knows its paths without the sub-path. */
export const APP_PATH = `/a/${PLUGIN_ID}`;

export const navigation = {
  href: (place: string) => `${config.appSubUrl}${APP_PATH}/${place}`,
  navigate: (place: string, replace: boolean) => locationService[replace ? 'replace' : 'push'](`${APP_PATH}/${place}`),
};

/** Undefined once the user has left for another part of Grafana. */
export function currentPlace(): string | undefined {
  const { pathname, search } = locationService.getLocation();
  const isOurs = `${pathname}/`.startsWith(`${APP_PATH}/`);
  return isOurs ? (pathname.slice(APP_PATH.length + 1) || 'trajectories') + search : undefined;
}

export const onNavigation = (changed: () => void): (() => void) => locationService.getHistory().listen(changed);
