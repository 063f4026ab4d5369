// `export * from "drizzle-jobs/schema"`: the tables with no options. An app with columns of its own
// exports its `jobs` beside that line, and JavaScript then leaves out the one from here.
import { jobTables } from "./job-tables.js";
import type { JobTables } from "./table-types.js";

const tables = jobTables();

export const jobs: JobTables["jobs"] = tables.jobs;
export const jobAttempts: JobTables["jobAttempts"] = tables.jobAttempts;
export const jobLimits: JobTables["jobLimits"] = tables.jobLimits;
export const jobSchedules: JobTables["jobSchedules"] = tables.jobSchedules;
export const jobSteps: JobTables["jobSteps"] = tables.jobSteps;
export const jobMessages: JobTables["jobMessages"] = tables.jobMessages;
export const jobChunks: JobTables["jobChunks"] = tables.jobChunks;
export const jobParks: JobTables["jobParks"] = tables.jobParks;
export const jobWorkers: JobTables["jobWorkers"] = tables.jobWorkers;
export const jobReceipts: JobTables["jobReceipts"] = tables.jobReceipts;
