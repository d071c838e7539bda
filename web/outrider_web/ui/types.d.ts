// The shapes that the API gives, and that the modules hand each other.

export type Query = Record<string, string | number | boolean | null | undefined>;

/** Paths are relative to the API's root. A failure is an `ApiError`. */
export interface Api {
  get(path: string, query?: Query): Promise<any>;
  post(path: string, body: object): Promise<any>;
  file(path: string, query: Query): Promise<Blob>;
  /** Gives each server-sent event's data, until the stream ends. */
  stream(path: string, query: Query, signal: AbortSignal, receive: (data: any) => void): Promise<void>;
}

/** What the pages need of the program that shows them. A place is such as `trajectories?grade=heavy`. */
export interface Host {
  api: Api;
  /** Why this person may give no orders. Empty if they may. */
  whyReadOnly: string;
  brand?: string;
  place(): string;
  href(place: string): string;
  navigate(place: string, replace: boolean): void;
  /** The host's own parameters, which every link keeps. */
  carried?: string[];
  /** A host with a time picker gives its range, and the picker. */
  time?: { range(): { since: string; until: string }; picker: Child };
  traceUrl?(trajectory: Trajectory): string;
  signedOut?(): void;
  /** Shown at the end of the navigation bar. */
  extras?(): Child;
}

export interface Context {
  host: Host;
  param(name: string): string;
  setParams(query: Query): void;
  link(path: string, query: Query, props: Props, ...children: Child[]): VNode;
  redraw(): void;
  notify(tone: string, text: string): void;
  /** The words for an error. An expired sign-in also goes to the host. */
  explain(error: unknown): string;
  askToStop(target: StopTarget): void;
}

export interface Scope { environment: string; tenant: string }
export interface Page { view(): Child; paramsChanged?(): void; close(): void }
export interface StopTarget { id: string; name: string; targets: number; ended: boolean; closed?(): void }

export type Props = Record<string, any>;
export interface VNode { tag: string; props: Props; children: (VNode | string)[] }
export type Child = VNode | string | number | false | null | undefined | Child[];

export interface Trajectory {
  id: string; name: string; status: string; grade: string; agent_id: string; environment: string; tenant: string;
  user_id: string | null; session_id: string | null; started_at: string; duration_seconds: number;
  steps: number; llm_calls: number; unpriced_calls: number; input_tokens: number; output_tokens: number;
  cost_usd: number | null; anomalies: string[]; stop?: { by: string; reason: string } | null;
  sampling?: "waiting" | "kept" | "dropped" | null; sampling_reason?: string | null;
}

export interface ActiveTrajectory extends Trajectory {
  elapsed_seconds: number; usd_per_minute: number; running: number;
  budget: { limit: string; used: number; allowed: number; share: number } | null;
  transactions: {
    id: string; name: string; kind: string; steps: number; agents: number; llm_calls: number;
    cost_usd: number | null; elapsed_seconds: number;
  }[];
}

export interface Call { id: string; model: string; agent_id: string; elapsed_seconds: number; trajectory: Trajectory }

/** A transaction's card, or a step inside one. */
export interface Item {
  id: string; parent_id: string | null; parent_step_id?: string | null; card_id?: string; kind: string; name: string;
  agent_id: string | null; service: string; status: string; error: string | null; path?: string;
  duration_seconds: number | null; graph?: number; node?: string; came_from?: string[]; after_stop?: boolean;
  model?: string | null; input_tokens?: number | null; output_tokens?: number | null; cost_usd?: number | null;
  cache_read_tokens?: number | null; reasoning_tokens?: number | null;
}

export interface Message { role: string; parts: { kind: string; text: string; name?: string }[] }
export type Change =
  | { op: "kept"; start: number; count: number }
  | { op: "added" | "removed" | "changed"; message: Message; words?: [string, string][] };
export interface Chunk { id: unknown; score: unknown; source: unknown; content: unknown; cited: unknown }
export interface Content {
  input?: unknown; output?: unknown; query?: unknown; documents?: Chunk[]; next_node?: string; timed_out?: boolean;
  previous_id?: string | null; prompt?: Change[]; answer?: Message[];
}

export interface RunEvent { seq: number; type: string; time: number; span_id: string; from?: string }
export interface Graph {
  id: number; title: string; width: number; height: number; node_size: [number, number];
  nodes: { name: string; x: number; y: number }[];
  edges: { from: string; to: string; points: [number, number][] }[];
}

export interface Frame {
  trajectory: Trajectory; version: number; now: number; whole: boolean; events: RunEvent[]; graphs: Graph[] | null;
  cards: Record<string, Item | null>; steps: Record<string, Item | null>; content: Record<string, Content>;
}

export interface Recording {
  cards: Map<string, Item>; steps: Map<string, Item>; content: Map<string, Content>; graphs: Graph[];
  /** By time. */
  events: RunEvent[];
}

export interface Totals { steps: number; calls: number; unpriced: number; tokens: number; cost: number; failed: number }
export interface Progress { item: Item; status: string; start: number; end: number | null }
export interface Card extends Progress { totals: Totals; inside: Progress[] }

/** A run as it stood after some of its events. */
export interface Moment {
  began: number; time: number; waiting: boolean; stopped: boolean; totals: Totals;
  spans: Map<string, Progress>; cards: Map<string, Card>; agents: Map<string, Totals>;
  /** By `graphKey`. */
  nodes: Map<string, Progress[]>; edges: Map<string, number>;
  /** The ids of the steps that hold a failed one. */
  troubled: Set<string>;
}

/** What the parts of the trajectory view draw from. */
export interface Scene {
  recording: Recording; moment: Moment; now: number; cardId: string; stepId: string;
  /** The ids that match the search, if there is one. */
  matches: Set<string> | null;
  select(item: Item): void;
  isOpen(key: string): boolean;
  toggle(key: string): void;
}
