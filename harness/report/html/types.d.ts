// The data that mod.rs puts into the page: the JSON report, and a few things worked out beforehand.

interface Report {
  headline: string;
  started: string | null;
  duration_s: number | null;
  notes: string[];
  cases: Case[];
}

interface Case {
  id: string;
  marks: string[];
  outcome?: string;
  reason: string;
  is_bad: boolean;
  duration_s?: number;
  warnings?: string[];
  processes: Process[];
  commands: string[];
  measurements: string;
  earlier_attempts?: { outcome: string; reason: string }[];
  groups?: Group[];
  straggler?: Straggler;
  sweep?: Sweep;
}

interface Process {
  role: string;
  rank?: number;
  host: string;
  status?: string;
  log?: string;
  output?: string;
  hang?: string;
  device?: { kind: string; index: number };
}

interface Group {
  variant: Record<string, string>;
  size_bytes: number;
  placement: string | null;
  median_time_us: number;
  median_busbw_gbs: number | null;
}

interface Straggler {
  flagged: number[];
  ranks: { rank: number; relative: number | null }[];
  history: Record<"relative" | "individual", (number | null)[]>[];
}

interface Sweep {
  hosts: string[];
  size_bytes: number;
  matrix: (number | null)[][];
}

interface Line {
  name: string;
  points: [number, number][];
}

interface Axis {
  name: string;
  /** Its ticks are the powers of this. Without it the axis is linear. */
  base?: number;
  label: (value: number) => string;
}
