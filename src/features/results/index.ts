// `waitFor`: a job's progress and result, from any process.
import type { Feature } from "../../core/seams.js";
import { waitFor } from "./wait-for.js";

export const results: Feature = {
  methods: (spec) => ({ waitFor: (db, id, options) => waitFor(spec, db, id, options) }),
};
