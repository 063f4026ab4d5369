import type { Host } from "../hooks.js";
import { Loop } from "../loop.js";
import type { Fetcher } from "./fetcher.js";
import { planClaims } from "./prefetch.js";

/** More claims than this at once would crowd the app out of its own pool. */
const MAX_CLAIMS = 3;
/**
 * A claim that takes more milliseconds than this no longer counts towards `MAX_CLAIMS`, and other names
 * may use its slots.
 */
const SLOW_CLAIM = 100;

export interface SchedulerHooks {
  /** False while the worker should take on no more of this name. */
  mayClaim(fetcher: Fetcher): boolean;
  /** A claim has ended, or there was none to make. */
  onProgress(): void;
}

/**
 * Shares a worker's free slots between its names, and starts their claims. It never waits for a claim,
 * so a name whose claims are slow or fail holds up no other. prefetch.ts decides the size of each claim.
 */
export class ClaimScheduler {
  readonly all: Fetcher[];

  readonly #host: Host;
  readonly #hooks: SchedulerHooks;
  readonly #loop: Loop;
  readonly #underWay = new Set<Promise<void>>();

  constructor(host: Host, all: Fetcher[], hooks: SchedulerHooks) {
    this.#host = host;
    this.#hooks = hooks;
    this.all = all;
    this.#loop = new Loop(() => this.#step(), host.reporter.errorsOf("claim jobs"));
  }

  get claiming(): boolean {
    return this.#underWay.size > 0;
  }

  /** True if no claim is under way, and no name is thought to have a due job that there is time for. */
  get idle(): boolean {
    const { window } = this.#host;
    return (
      !this.claiming && !this.all.some(({ mayHaveDue, spec }) => mayHaveDue && window.admits(spec))
    );
  }

  wake(): void {
    this.#loop.wake();
  }

  async stop(): Promise<void> {
    await this.#loop.stop();
    await Promise.all(this.#underWay);
  }

  #step(): number | undefined {
    const now = performance.now();
    const wanting: Fetcher[] = [];
    let turns = MAX_CLAIMS;
    let next = Number.POSITIVE_INFINITY;

    for (const fetcher of this.all) {
      const slowAt = fetcher.startedAt + SLOW_CLAIM;
      if (!fetcher.claiming) {
        if (!fetcher.mayHaveDue) continue;
        if (fetcher.notBefore > now) next = Math.min(next, fetcher.notBefore);
        else if (this.#hooks.mayClaim(fetcher)) wanting.push(fetcher);
      } else if (slowAt > now) {
        turns--;
        next = Math.min(next, slowAt);
        // A name that is claiming still gets its share, so that the others do not plan to use the whole
        // worker.
        if (fetcher.load.allowance > 0) wanting.push(fetcher);
      } else {
        fetcher.load.reserved = 0;
      }
    }

    if (turns > 0 && wanting.some((fetcher) => !fetcher.claiming)) {
      wanting.sort((a, b) => a.startedAt - b.startedAt);
      const loadsOf = (fetchers: Fetcher[]) => fetchers.map((fetcher) => fetcher.load);
      const plans = planClaims(loadsOf(this.all), loadsOf(wanting), this.#host.concurrency);
      for (const fetcher of wanting) {
        const plan = plans.get(fetcher.load);
        if (!plan || fetcher.claiming || turns-- <= 0) continue;
        const claim: Promise<void> = fetcher.fetch(plan).then(() => {
          this.#underWay.delete(claim);
          this.wake();
        });
        this.#underWay.add(claim);
        next = Math.min(next, now + SLOW_CLAIM);
      }
    }
    this.#hooks.onProgress();
    return Number.isFinite(next) ? Math.max(next - now, 1) : undefined;
  }
}
