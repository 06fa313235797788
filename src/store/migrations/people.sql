-- The caller's groups, each as a JSON string between two line feeds, so that a limited approver's list is one query.
ALTER TABLE approvals ADD COLUMN caller_groups TEXT NOT NULL DEFAULT '';
