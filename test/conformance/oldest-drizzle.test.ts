// The oldest Drizzle in the peer range, on one setup.
import { PG_POOL } from "./setups.js";
import { conformance } from "./suite.js";

conformance(0, { "drizzle-orm": "0.44.7" }, [PG_POOL]);
