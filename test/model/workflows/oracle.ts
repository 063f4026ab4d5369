// Decides whether what a job did is something that one uninterrupted run of its program could have done.
//
// Every effect carries the outcomes that its handler had seen, in order. One run has one such history, so
// each effect must carry a beginning of the longest. The other rules compare that history with what steps,
// children and senders really did. None of them reads the engine's log.
// A restart begins a new lap, which has a history of its own.
import { type Case, type Cuts, Facts } from "./facts.js";
import {
  ALWAYS,
  abandonsParts,
  endsOnPause,
  isNativeRace,
  type Node,
  type NodeOf,
  nodesOf,
} from "./program.js";
import type { Outcome, Recorded } from "./records.js";
import {
  branchKey,
  branchValue,
  childValue,
  chunksOf,
  errorText,
  messageData,
  stepError,
  stepValue,
} from "./values.js";

export const isRefused = ({ status, error }: Case) =>
  status === "failed" && error?.code === "INVALID_STEP";

/** Gives what is wrong with the case, if anything. */
export function judge(job: Case, cuts: Cuts): string[] {
  const length = (job.past?.length ?? 0) + 1;
  const laps = Array.from({ length }, (_, lap) => new Facts(job, cuts, lap));
  const inEachLap = (rule: Rule): string[] =>
    laps.flatMap((facts) => [...rule(facts)].map((problem) => `in lap ${facts.lap}, ${problem}`));
  const problems = inEachLap(hasOneHistory);
  // The other rules take the history for granted.
  if (problems.length === 0)
    problems.push(
      ...LAP_RULES.flatMap(inEachLap),
      ...messagesComeOnceAndInOrder(job, laps),
      ...cancelsAreFollowedOnce(job),
      ...endsAsItShould(laps[length - 1]),
    );
  return [...new Set(problems)].map((problem) => `job ${job.id} (${job.seed}): ${problem}`);
}

type Rule = (facts: Facts) => Iterable<string>;

const show = ({ label, ok, text }: Outcome) => `${label} ${ok ? "give" : "throw"} ${text}`;

function* hasOneHistory({ witnesses, history }: Facts) {
  for (const { label, seen } of witnesses) {
    const fork = seen.findIndex((outcome, place) => show(outcome) !== show(history[place]));
    if (fork < 0) continue;
    yield `${label} saw ${show(seen[fork])}, where another run saw ${show(history[fork])}`;
    return;
  }
}

function* stepsGiveWhatTheyDid(facts: Facts) {
  for (const [outcome, node] of facts.outcomes("step")) {
    const { label } = outcome;
    const last = facts.executions.findLast((execution) => execution.label === label);
    const rollsBack = node.transaction && node.fails > 0;
    if (!last && !rollsBack) yield `${label} has an outcome, and no effect`;
    else {
      const id = last?.id ?? "a transaction";
      const throws = !last || last.nth < node.fails;
      const value =
        node.chunks === undefined ? stepValue(id) : chunksOf(id, facts.lap, node.chunks);
      const text = throws ? errorText(stepError(label, id)) : JSON.stringify(value);
      if (outcome.text !== text) yield `the handler saw ${show(outcome)}, and not ${text}`;
    }
  }
}

function* stepsRepeatOnlyIfCut(facts: Facts) {
  const latest = new Map<string, Recorded<"step">>();
  for (const execution of facts.executions) {
    const { label } = execution;
    const node = facts.node(execution.node) as NodeOf<"step">;
    const earlier = latest.get(label);
    latest.set(label, execution);
    if (node.transaction && (earlier || node.fails > 0)) yield `${label} committed too often`;
    else if (!earlier) continue;
    else if (facts.wasActedOn(label, execution)) yield `${label} ran again after it was acted on`;
    else if (!mayRepeat(facts, node, earlier, execution)) yield `${label} ran again with no cause`;
  }
}

function mayRepeat(
  facts: Facts,
  node: NodeOf<"step">,
  earlier: Recorded<"step">,
  later: Recorded<"step">,
): boolean {
  if (facts.cuts === "at any moment") return true;
  const threw = earlier.nth < node.fails;
  if (threw && node.retries && later.ownAttempt === Number(earlier.ownAttempt) + 1) return true;
  const mayHaveLost = earlier.within.length > 0;
  // A retry runs the steps that failed, and those that a failing `job.race` has cut off.
  if ((threw || mayHaveLost) && later.attempt > earlier.attempt) return true;
  const parks = facts.recorded("parked").filter(({ at }) => at > earlier.at);
  // A job parks only when its steps are stored, so no later cut can have caught this one.
  return [...facts.cuts, ...facts.recorded("cut")].some(
    ({ process, at }) =>
      process === earlier.process &&
      at < later.at &&
      (mayHaveLost || !parks.some((park) => park.at < at)),
  );
}

function* stepsCountTheirAttempts(facts: Facts) {
  for (const { label, node, ownAttempt = 1, at } of facts.executions) {
    const { retries, fails } = facts.node(node) as NodeOf<"step">;
    if (!retries || ownAttempt === 1) continue;
    // The earliest failure counts, since a run that has lost its job may repeat that attempt much later.
    const failure = facts
      .recorded("step")
      .find(
        (other) =>
          other.label === label && other.ownAttempt === ownAttempt - 1 && other.nth < fails,
      );
    if (ownAttempt > retries.maxAttempts) yield `${label} had too many attempts`;
    else if (!failure)
      yield `${label} had attempt ${ownAttempt}, though the one before did not throw`;
    // The engine rounds a deadline to a millisecond.
    else if ((at - failure.at) / 1_000 < retries.backoff - 1) yield `${label} did not back off`;
  }
  for (const [{ label, ok }, { retries }] of facts.outcomes("step")) {
    const last = facts.executions.findLast((execution) => execution.label === label);
    if (retries && !ok && last?.ownAttempt !== retries.maxAttempts)
      yield `the handler saw an error of ${label}, which had attempts left`;
  }
}

/** Otherwise the job's retries would multiply the step's. */
function* spentStepsFailTheJob(facts: Facts) {
  if (facts.cuts === "at any moment") return;
  const cuts = [...facts.cuts, ...facts.recorded("cut")];
  for (const { seen, text, attempt, process } of facts.recorded("threw")) {
    // A step also rejects when its run is interrupted, which is no error of its own.
    if (JSON.parse(text)[0] !== "Declined") continue;
    const source = seen.find((outcome) => outcome.text === text);
    if (!source || !(facts.node(source.node) as NodeOf<"step">).retries) continue;
    const wentOn = facts.executions.some((execution) => execution.attempt > attempt);
    if (wentOn && !cuts.some((cut) => cut.process === process))
      yield `the job was retried after the last attempt of ${source.label}`;
  }
}

function* streamsLeaveTheirChunks(facts: Facts) {
  const { chunks, past = [] } = facts.job;
  for (const [{ label, ok, text }, node] of facts.outcomes("step")) {
    if (!ok || node.chunks === undefined) continue;
    const [name] = label.split("#");
    const rows = chunks.filter(
      ({ step, json }) => step === name && JSON.parse(json).lap === facts.lap,
    );
    // A restart deletes the oldest chunks, once they are a minute old.
    const gone = facts.lap < past.length ? Math.max(node.chunks - rows.length, 0) : 0;
    const stored = `[${rows.map(({ json }) => json)}]`;
    if (stored !== JSON.stringify(JSON.parse(text).slice(gone)))
      yield `${label} gave ${text}, and its rows have ${stored}`;
  }
}

function* nativeRacesHaveOneWinner({ executions }: Facts) {
  const followers = new Map<string, string>();
  for (const { label } of executions) {
    const [race, winner] = label.split(">");
    if (winner === undefined) continue;
    if ((followers.get(race) ?? label) !== label)
      yield `both ${followers.get(race)} and ${label} were started`;
    followers.set(race, label);
  }
}

function* losersDoNothing(facts: Facts) {
  for (const execution of facts.executions) {
    const isKnown = (race: string) => facts.wasActedOn(race, execution);
    if (execution.late || facts.racesLostBy(execution).some(isKnown))
      yield `${execution.label} started after its branch had lost`;
  }
  for (const child of facts.children) {
    const isLeft = facts.job.status === "completed" && /pending|processing/.test(child.status);
    if (isLeft && facts.racesLostBy(child).length > 0)
      yield `a child of ${child.label} outlived its branch`;
  }
  for (const [race, node] of facts.outcomes("job.race")) {
    const rounds = race.label.slice(String(node.id).length);
    const { winner, value } = race.ok ? JSON.parse(race.text) : { winner: undefined, value: 0 };
    if (race.ok && JSON.stringify(value) !== JSON.stringify(branchValue(winner)))
      yield `the handler saw ${show(race)}, which that branch did not return`;
    for (const [place, part] of node.parts.entries()) {
      const outcome = facts.history.find(({ label }) => label === `${part.id}${rounds}`);
      if (
        branchKey(place) !== winner &&
        part.kind === "receive" &&
        outcome &&
        outcome.text !== "null"
      )
        yield `${outcome.label} took a message, and lost the race ${race.label}`;
    }
  }
}

/** Each `receive` gets the oldest message that fits it and that none before it has got, in any lap. */
function* messagesComeOnceAndInOrder(job: Case, laps: Facts[]) {
  // An abandoned `receive` may take a message after the last effect of its lap.
  const takesUnseen = laps[0].nodes.some(abandonsParts);
  const taken = new Set<string>();
  const untakenBefore = (name: string, n: number): number[] =>
    Array.from({ length: n }, (_, older) => older).filter(
      (older) => !taken.has(`${name} ${older}`),
    );

  for (const facts of laps) {
    for (const [outcome, { timeout, match }] of facts.outcomes("receive")) {
      if (outcome.text === "null" && timeout) continue;
      const { name, data } = JSON.parse(outcome.text) ?? { data: {} };
      const fits = (n: number): boolean => !match || messageData(n).odd === match.odd;
      const passed = untakenBefore(name, data.n).filter(fits);
      const saw = `in lap ${facts.lap}, the handler saw ${show(outcome)}`;
      if (!name || !fits(data.n)) yield `${saw}, which it had not asked for`;
      else if (taken.has(`${name} ${data.n}`)) yield `${saw}, whose turn was over`;
      else if (passed.length > 0 && !(takesUnseen && facts.lap > 0))
        yield `${saw}, where message ${passed[0]} was next`;
      for (const n of [...passed, data.n]) taken.add(`${name} ${n}`);
    }
  }
  for (const { name, n } of job.unread) {
    if (taken.has(`${name} ${n}`))
      yield `message ${n} of "${name}" is left, though its turn is over`;
    if (job.status !== "completed" || takesUnseen) continue;
    const isLeft = (older: number) => job.unread.some((it) => it.name === name && it.n === older);
    for (const older of untakenBefore(name, n))
      if (!isLeft(older)) yield `message ${older} of "${name}" was neither received nor left`;
  }
}

function* cancelsAreFollowedOnce({ records, followUps }: Case) {
  const cancels = records.filter(({ kind }) => kind === "cancelled").length;
  if (followUps.length !== cancels || followUps.some((status) => status !== "completed"))
    yield `it was cancelled ${cancels} times, and its follow-ups are [${followUps}]`;
}

function* childrenAreAddedOnce(facts: Facts) {
  const { children } = facts;
  for (const { label, node } of children) {
    const { fail } = facts.node(node) as NodeOf<"children">;
    const count = children.filter((child) => child.label === label).length;
    if (count !== fail.length) yield `${label} has ${count} children, and not ${fail.length}`;
  }
  for (const [outcome, { many, fail }] of facts.outcomes("children")) {
    const got = JSON.parse(outcome.text);
    // An error's text ends with the message of its cause, which is the child's own error.
    const single = outcome.ok ? { result: got } : { error: { message: got.at(-1) } };
    const each = many && outcome.ok ? got : [single];
    const isRight = (fails: boolean, place: number): boolean =>
      (fails ? each[place]?.error?.message : each[place]?.result) ===
      childValue(outcome.label, place);
    if (!fail.every(isRight)) yield `the handler saw ${show(outcome)}, which its children did not`;
  }
}

function* endsAsItShould(facts: Facts) {
  const { status, error, program } = facts.job;
  if (status === "completed") {
    if (facts.lap + 1 !== program.laps) yield `it completed in lap ${facts.lap}`;
  } else if (status !== "failed" || !error) yield `it is stuck as ${status}`;
  else if (isRefused(facts.job)) {
    if (!mayBeRefused(facts, error.message)) yield `it was refused: ${error.message}`;
  } else if (!mayFail(facts, error.message)) yield `it failed: ${error.message}`;
}

/** The guarantee allows two refusals, both of which name the step that they are about. */
function mayBeRefused({ nodes }: Facts, message: string): boolean {
  const [, id, winner] = /step "(-?\d+)[\d.]*(?:>([^"]*))?"/.exec(message) ?? [];
  // A `receive` that has lost inside a helper, or to a helper, cannot be told from a listener.
  if (message.includes("took the message")) {
    const isHelper = (part: Node) => !("chained" in part && part.chained);
    const races = nodes.filter((node) => abandonsParts(node) && node.parts.some(isHelper));
    return races.flatMap(nodesOf).some((node) => node.id === Number(id));
  }
  // A replay cannot hold back a racer that had only a plain await left when another racer won.
  const race = nodes.find((node) => node.id === Number(id));
  if (!race || !isNativeRace(race)) return false;
  return race.parts.some((part, place) => String(place) !== winner && endsOnPause(part));
}

/** A job fails for good by an error that would come every time, was a step's last, or was acted on. */
function mayFail(facts: Facts, message: string): boolean {
  const lastThrow = facts.recorded("threw").findLast(({ text }) => JSON.parse(text)[2] === message);
  // The handler does not wait for that record, so a kill may take it. The error must still be the program's.
  if (!lastThrow) return /^Declined in |"program-child"\) failed|^A read failed/.test(message);
  const place = lastThrow.seen.findIndex(({ text }) => text === lastThrow.text);
  if (place < 0) return false;
  const node = facts.node(lastThrow.seen[place].node);
  const recurs = node.kind === "children" || (node.kind === "step" && node.fails === ALWAYS);
  return recurs || "retries" in node || place < lastThrow.actedOn;
}

const LAP_RULES: Rule[] = [
  stepsGiveWhatTheyDid,
  stepsRepeatOnlyIfCut,
  stepsCountTheirAttempts,
  spentStepsFailTheJob,
  streamsLeaveTheirChunks,
  nativeRacesHaveOneWinner,
  losersDoNothing,
  childrenAreAddedOnce,
];
