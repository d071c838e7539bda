// The API client. A host gives it the address, and its own `fetch` if requests need more.
/** @import { Api, Query } from "./types.js" */

export class ApiError extends Error {
  /** @param {number} status 0 when nothing answered. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const LOST = "The connection to Outrider is lost.";

/** @type {(path: string, query: Query) => string} */
export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "" && value !== false);
  return given.length ? `${path}?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : path;
}

/** @type {(url: string, init: RequestInit) => Promise<Response>} */
const plainRequest = (url, init) => fetch(url, init).catch(lost);

/** @type {(root: string, request?: typeof plainRequest) => Api} */
export function createApi(root, request = plainRequest) {
  /** @type {(path: string, query: Query, init?: RequestInit) => Promise<Response>} */
  async function send(path, query, init = { signal: AbortSignal.timeout(30_000) }) {
    const headers = { "content-type": "application/json", "x-outrider-page": "1" };
    const reply = await request(root + withQuery(path, query), { ...init, headers });
    if (reply.ok) return reply;
    const { error } = await reply.json().catch(() => ({}));
    throw new ApiError(reply.status, error ?? (reply.status >= 500 ? LOST : `The request failed (${reply.status}).`));
  }

  return {
    get: async (path, query = {}) => (await send(path, query)).json().catch(lost),
    post: async (path, body) => (await send(path, {}, { method: "POST", body: JSON.stringify(body) })).json(),
    file: async (path, query) => (await send(path, query)).blob(),
    // Not EventSource, which hides why it failed.
    async stream(path, query, signal, receive) {
      const reader = (await send(path, query, { signal })).body?.pipeThrough(new TextDecoderStream()).getReader();
      let unfinished = "";
      for (let chunk; reader && !(chunk = await reader.read().catch(lost)).done; ) {
        const lines = chunk.value.split("\n");
        lines[0] = unfinished + lines[0];
        unfinished = lines.pop() ?? "";
        for (const line of lines) if (line.startsWith("data: ")) receive(JSON.parse(line.slice(6)));
      }
    },
  };
}

/** @returns {never} */
function lost() {
  throw new ApiError(0, LOST);
}
