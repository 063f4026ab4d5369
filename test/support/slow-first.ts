import { BaseSequencer, type TestSpecification } from "vitest/node";

/** The tests in these folders start programs or wait out leases, so even a short file is slow. */
const SLOW = /\/test\/(cli|conformance|docs|examples|faults|soak|testing|types)\//;

/**
 * Starts the slow files first, so that the run does not end on one of them with the other cores
 * idle. On a clean checkout vitest knows no durations, and goes by the size of each file.
 */
export class SlowFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const isSlow = (file: TestSpecification) => Number(SLOW.test(file.moduleId));
    return (await super.sort(files)).sort((a, b) => isSlow(b) - isSlow(a));
  }
}
