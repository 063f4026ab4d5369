// Reads drizzle-kit's config file for `migrate`. The command connects with those credentials,
// because that role owns the tables, and the role of the app's `db` may not.
import { existsSync } from "node:fs";
import { isObject } from "../../options.js";
import { importConfig } from "../app.js";
import { misuse } from "../errors.js";

const FILES = ["drizzle.config.ts", "drizzle.config.js", "drizzle.config.json"];

/** A `url`, or else `host`, `database` and the like. */
export type Credentials = { url?: string; ssl?: unknown };

export interface KitConfig {
  credentials: Credentials;
  /** The folder of the migrations. */
  folder: string;
  /** The table in which the database records the migrations that it has had. */
  journal: { schema: string; table: string };
}

export async function readKitConfig(given: string | undefined): Promise<KitConfig> {
  const file = (given === undefined ? FILES : [given]).find((path) => existsSync(path));
  if (!file) {
    throw misuse(
      `There is no ${given ?? FILES[0]}. Run this command where you run drizzle-kit, or pass drizzle-kit's config file with --config.`,
    );
  }
  const config = await importConfig(file);
  if (!isObject(config) || config.dialect !== "postgresql") {
    throw misuse(
      `\`migrate\` reads drizzle-kit's config, and ${file} has no dialect: "postgresql".`,
    );
  }
  const { driver, dbCredentials: credentials, out = "drizzle", migrations } = config;
  if (driver !== undefined) {
    throw misuse(
      `\`migrate\` needs a connection to a Postgres server, and ${file} names the driver "${driver}". Run \`npx drizzle-kit migrate\`.`,
    );
  }
  // A driver would fill in its own defaults, and so might migrate another database.
  if (!isObject(credentials) || !(credentials.url || (credentials.host && credentials.database))) {
    throw misuse(
      `The dbCredentials of ${file} have no url, nor a host and a database. Is a variable of the environment unset?`,
    );
  }
  const { schema = "drizzle", table = "__drizzle_migrations" } = isObject(migrations)
    ? migrations
    : {};
  return {
    credentials,
    folder: String(out),
    journal: { schema: String(schema), table: String(table) },
  };
}
