-- These do not check the writer's format. functions.sql replaces them with ones that do.
DROP FUNCTION IF EXISTS
    turnkeep.be_durable(),
    turnkeep.claim(bytea, text, float8),
    turnkeep.post(bytea, text),
    turnkeep.commit(jsonb);
