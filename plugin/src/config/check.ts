// The connection test. It takes the same way as the pages do, so it tries the saved settings.
import { sidecarApi } from '../proxy';
import { messageOf, type Settings } from '../settings';

export interface Verdict {
  severity: 'success' | 'warning' | 'error';
  title: string;
  text: string;
}

export async function check(settings: Settings): Promise<Verdict> {
  const roleAt = async (area: 'api' | 'operator') => (await sidecarApi(settings, area, '').get('session')).role;
  const failed = (text: string): Verdict => ({ severity: 'error', title: 'The connection does not work', text });
  try {
    if ((await roleAt('api')) !== 'viewer') {
      return failed("The viewer token's field holds the operator token. Enter the viewer token there, since every Viewer's requests carry it.");
    }
    if (!settings.hasToken.operatorToken) {
      return { severity: 'warning', title: 'Connected, for reading only', text: 'Add the operator token to let Editors stop, hold and resume.' };
    }
    if ((await roleAt('operator')) !== 'operator') {
      return failed("The operator token's field holds the viewer token. Enter the operator token there.");
    }
    return { severity: 'success', title: 'Connected', text: 'Outrider answers, and accepts both tokens.' };
  } catch (error) {
    return failed(messageOf(error));
  }
}
