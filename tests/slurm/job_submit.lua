-- Rules that real sites have. Each holds while a file of its name is in /etc/slurm.

local function holds(rule)
    local file = io.open("/etc/slurm/" .. rule)
    return file and file:close()
end

local function refuse(reason)
    slurm.log_user(reason)
    return slurm.ERROR
end

function slurm_job_submit(job)
    if holds("only-gres") and job.tres_per_job then
        return refuse("This site does not take --gpus.")
    end
    if holds("chooses-partition") then
        if job.partition then
            return refuse("Do not name a partition.")
        end
        local with_gpus = job.time_limit <= 600 and "gpu" or "urgent"
        job.partition = (job.tres_per_job or job.tres_per_node) and with_gpus or "cpu"
    end
    return slurm.SUCCESS
end

function slurm_job_modify()
    return slurm.SUCCESS
end
