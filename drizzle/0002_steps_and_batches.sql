ALTER TABLE "jobs" ADD COLUMN "dj_recent_steps" jsonb;--> statement-breakpoint
ALTER TABLE "jobs" ADD COLUMN "dj_batch_limit" integer;