ALTER TABLE "job_limits" ADD COLUMN "pauses" jsonb;--> statement-breakpoint
ALTER TABLE "job_schedules" ADD COLUMN "overlap" text DEFAULT 'allow' NOT NULL;--> statement-breakpoint
ALTER TABLE "jobs" ADD COLUMN "dj_options" jsonb;--> statement-breakpoint
ALTER TABLE "jobs" ADD COLUMN "dj_context" jsonb;