// The checks that a worker makes in `start` and `drain`, from src/setup, as checks of `doctor`.

import { cannotBreakDeadlocks } from "../../setup/deadlocks.js";
import { exposedTables } from "../../setup/exposure.js";
import { missingGrants } from "../../setup/grants.js";
import { brokenIndexes, brokenKeys } from "../../setup/keys.js";
import { hiddenRows } from "../../setup/row-security.js";
import { asProblems, type Check, orElseOk } from "./check.js";

export const grants: Check = async ({ setup }) =>
  orElseOk(asProblems(missingGrants(setup)), `The role ${setup.role} has a worker's grants.`);

export const deadlocks: Check = async ({ setup }) =>
  orElseOk(
    asProblems(cannotBreakDeadlocks(setup)),
    "In a deadlock, a job's transaction rolls back so that the app's can go on.",
  );

export const rowSecurity: Check = async ({ setup }) =>
  orElseOk(
    asProblems([...exposedTables(setup), ...hiddenRows(setup)]),
    "The tables are not open to the public, and this role sees every row.",
  );

/**
 * A worker starts without the indexes that only make it quicker, but `doctor` reports those too.
 */
export const indexes: Check = async ({ setup }) => {
  const forSpeed = setup.tables.flatMap((table) => brokenIndexes(table, { unique: false }));
  return orElseOk(asProblems([...forSpeed, ...brokenKeys(setup)]), "Every index and key is there.");
};
