// What the oracle knows of a job, and the questions that its rules share.
import { sql } from "drizzle-orm";
import type { ChildPayload, Payload } from "./jobs.js";
import { isNativeRace, type Node, type NodeOf, nodesOf, stepAfter } from "./program.js";
import { type Db, type Origin, type Outcome, type Recorded, rowsOf } from "./records.js";

/** All that is known of one job. */
export interface Case extends Payload {
  id: number;
  status: string;
  result: string | null;
  error: { code?: string; message: string } | null;
  records: Recorded[];
  children: (ChildPayload & { status: string })[];
  /** The messages that it has not received. */
  unread: { name: string; n: number }[];
  /** Its rows of `job_chunks` that have a value, in order. */
  chunks: { step: string; json: string }[];
  /** The status of each job that its `onCancelled` has enqueued. */
  followUps: string[];
}

/** The moments at which a process was killed or cut short. The soak's faults may strike at any moment. */
export type Cuts = { process: number; at: number }[] | "at any moment";

export async function readCases(db: Db): Promise<Case[]> {
  const rows = await rowsOf<{ json: string }>(
    db,
    sql`
      with children as (
        select (payload ->> 'caller')::bigint as id,
          jsonb_agg(payload || jsonb_build_object('status', status)) as children
        from jobs where name = 'program-child' group by 1
      ),
      follow_ups as (
        select depends_on[1] as id, jsonb_agg(status) as follow_ups
        from jobs where name = 'program-cancelled' group by 1
      )
      select (payload || jsonb_build_object(
        'id', id, 'status', status, 'result', result,
        'error', (select error from job_attempts where job_id = job.id order by id desc limit 1),
        'records', array(
          select data::jsonb || jsonb_build_object('nth', nth) from program_records where job_id = job.id
        ),
        'children', coalesce(children, '[]'), 'followUps', coalesce(follow_ups, '[]'),
        'chunks', array(
          select jsonb_build_object('step', step, 'json', value::text) from job_chunks
          where job_id = job.id and value is not null order by position
        ),
        'unread', array(
          select jsonb_build_object('name', name, 'n', data -> 'n') from job_messages
          where job_id = job.id and child_id is null
        )
      ))::text as json
      from jobs as job left join children using (id) left join follow_ups using (id)
      where name = 'program' order by id`,
  );
  return rows.map(({ json }) => JSON.parse(json));
}

/** What is known of one lap of a job. */
export class Facts {
  readonly nodes: Node[];
  /** A run that has lost its job may go on for a moment, so attempts count before times do. */
  readonly executions: Recorded<"step">[];
  readonly children: Case["children"];
  readonly witnesses: Pick<Origin, "label" | "seen">[];
  readonly history: Outcome[];

  constructor(
    readonly job: Case,
    readonly cuts: Cuts,
    readonly lap: number,
  ) {
    this.nodes = nodesOf(job.program.root);
    this.executions = this.recorded("step").sort((a, b) => a.attempt - b.attempt || a.at - b.at);
    this.children = job.children.filter((child) => child.lap === lap);
    this.witnesses = [...this.executions, ...this.children];
    const atRestart = job.past?.[lap];
    if (atRestart) this.witnesses.push({ label: "the restart", seen: atRestart });
    else if (job.result) this.witnesses.push({ label: "the result", seen: JSON.parse(job.result) });
    this.history = this.witnesses.reduce<Outcome[]>(
      (longest, { seen }) => (seen.length > longest.length ? seen : longest),
      [],
    );
  }

  recorded<Kind extends Recorded["kind"]>(kind: Kind): Recorded<Kind>[] {
    const records = this.job.records.filter(
      (record) => record.kind === kind && (!("lap" in record) || record.lap === this.lap),
    );
    return records.sort((a, b) => a.at - b.at) as Recorded<Kind>[];
  }

  /** The node that makes the calls with this id. */
  node(id: number): Node {
    const node = this.nodes.find((node) => node.id === id) as Node;
    return isNativeRace(node) ? stepAfter(node) : node;
  }

  /** The outcomes in the history that are of one kind of node. */
  outcomes<Kind extends Node["kind"]>(kind: Kind): [Outcome, NodeOf<Kind>][] {
    const all = this.history.map((outcome) => [outcome, this.node(outcome.node)] as const);
    return all.filter(([, node]) => node.kind === kind) as [Outcome, NodeOf<Kind>][];
  }

  /** True if some step up to this execution had been started in the knowledge of that call's outcome. */
  wasActedOn(label: string, execution: Recorded<"step">): boolean {
    return this.executions
      .slice(0, this.executions.indexOf(execution) + 1)
      .some(({ seen }) => seen.some((outcome) => outcome.label === label));
  }

  /** The races whose outcome the handler has acted on, and which this call's branch did not win. */
  racesLostBy({ within }: Origin): string[] {
    const hasLost = ({ race, key }: Origin["within"][number]): boolean =>
      this.history.some(
        ({ label, ok, text }) => label === race && ok && JSON.parse(text).winner !== key,
      );
    return within.filter(hasLost).map(({ race }) => race);
  }
}
