#!/usr/bin/env bash
# Runs a command beside a real, throw-away Slurm:  tests/slurm/cluster.sh pytest -m slurm
#
# Like most sites, the cluster has a default partition without GPUs (cpu). Its other node has two fake ones, in the
# partitions gpu, scavenge and urgent. That last one pre-empts the others: Slurm requeues the jobs of gpu, and cancels
# those of scavenge, which is hidden and open only to the account gpulab. A test can switch on the rules of
# job_submit.lua. There are no cgroups: memory limits are kept by polling. The node of the partition bare never runs a
# job, and Slurm is not told of its memory. As at sites that load Slurm as a module, only SLURM_CONF finds the cluster.
#
# slurmdbd and srun cannot be told where to listen, so everything runs in a network namespace that has only loopback.
# A process namespace ends every daemon and job when the command ends, and a mount namespace hides the machine's own
# configuration.
set -euo pipefail

if [[ ${1:-} != --inside ]]; then
    obstacle=
    for program in slurmctld slurmd slurmdbd sbatch munged mariadbd ip; do
        PATH=$PATH:/usr/sbin command -v "$program" >/dev/null || obstacle="$program is not installed (see .ci/run)"
    done
    ((EUID == 0)) || obstacle="starting it needs root"
    [[ $obstacle ]] || unshare --net --pid --mount --fork true 2>/dev/null || obstacle="namespaces are not allowed here"
    if [[ $obstacle ]]; then
        echo "No test Slurm: $obstacle." >&2
        [[ -z ${CI:-} ]] || exit 1
        echo "The Slurm tests will be skipped." >&2
        exec "$@"
    fi
    state=$(mktemp -d /tmp/spotatlas-slurm.XXXXXX)
    trap 'rm -rf "$state"' EXIT
    unshare --net --pid --mount-proc --fork --kill-child "$0" --inside "$state" "$@"
    exit
fi

state=$2
shift 2
PATH=$PATH:/usr/sbin
host=$(hostname -s)
chmod 755 "$state"
mkdir -p "$state"/{etc,log,ctld,cpu1,gpu1} /etc/slurm
mount --bind "$state/etc" /etc/slurm
ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo wants one address besides 127.0.0.1

mknod "$state/gpu-0" c 1 3
mknod "$state/gpu-1" c 1 5
echo "NodeName=gpu1 Name=gpu Type=fake File=$state/gpu-[0-1] Flags=nvidia_gpu_env" >/etc/slurm/gres.conf
shared="AuthType=auth/munge
AuthInfo=socket=$state/munge.sock
SlurmUser=root"
export SLURM_CONF=/etc/slurm/site.conf
cat >"$SLURM_CONF" <<CONF
$shared
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
StateSaveLocation=$state/ctld
SlurmdSpoolDir=$state/%n
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=1
JobAcctGatherParams=OverMemoryKill
KillWait=2
MinJobAge=5
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
JobSubmitPlugins=lua
AccountingStorageEnforce=associations,limits,qos
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass=$state/munge.sock
AccountingStorageTRES=gres/gpu
AccountingStoreFlags=job_comment
NodeName=cpu1 NodeHostname=$host NodeAddr=127.0.0.1 Port=6821 CPUs=6 RealMemory=32000
NodeName=gpu1 NodeHostname=$host NodeAddr=127.0.0.1 Port=6822 CPUs=16 RealMemory=16000 Gres=gpu:fake:2
NodeName=bare1 NodeHostname=$host NodeAddr=127.0.0.1 Port=6823 CPUs=8 State=DOWN
PartitionName=bare Nodes=bare1
PartitionName=cpu Nodes=cpu1 Default=YES
PartitionName=gpu Nodes=gpu1 MaxTime=10:00:00
PartitionName=scavenge Nodes=gpu1 Hidden=YES PreemptMode=CANCEL GraceTime=3 AllowAccounts=gpulab
PartitionName=urgent Nodes=gpu1 PriorityTier=10
CONF
cp "$(dirname "$0")/job_submit.lua" /etc/slurm/
(umask 077 && cat >/etc/slurm/slurmdbd.conf) <<CONF
$shared
DbdHost=localhost
DbdAddr=127.0.0.1
PidFile=$state/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageUser=root
CONF

# daemon NAME CHECK COMMAND...: start the command, and wait until the check passes.
daemon() {
    local name=$1 check=$2 deadline=$((SECONDS + 60))
    shift 2
    "$@" </dev/null >"$state/log/$name" 2>&1 &
    until eval "$check" >/dev/null 2>&1; do
        if ((SECONDS > deadline)) || ! kill -0 $! 2>/dev/null; then
            echo "The test Slurm's $name did not start:" >&2
            tail "$state/log/$name" >&2
            exit 1
        fi
        sleep 0.2
    done
}

mungekey --create --keyfile "$state/munge.key"
daemon munged "munge --no-input --socket $state/munge.sock" \
    munged --foreground --force --origin 127.0.0.1 --socket "$state/munge.sock" --key-file "$state/munge.key" \
    --pid-file "$state/munged.pid" --seed-file "$state/munged.seed"
database=(--no-defaults --datadir="$state/db" --user=root --innodb-log-file-size=16M)
mariadb-install-db "${database[@]}" --skip-test-db >"$state/log/install" 2>&1
daemon mariadbd "mariadb-admin --no-defaults --socket=$state/db.sock ping" \
    mariadbd "${database[@]}" --skip-networking --socket="$state/db.sock" --innodb-flush-log-at-trx-commit=0
daemon slurmdbd "ss -Hltn | grep :6819" env MYSQL_UNIX_PORT="$state/db.sock" slurmdbd -D
sacctmgr --immediate >"$state/log/accounts" <<ACCOUNTS
add cluster test
add qos brief MaxWall=45
add qos cards
add qos long MaxWall=900 Flags=PartitionTimeLimit
add qos share MaxTRESPerUser=mem=9G GrpTRES=cpu=3
add qos slice MaxTRESPerNode=mem=7G MaxTRESPerAccount=cpu=4
add qos onlygpus
add account cpulab QOS=brief
add account gpulab QOS=cards,long,share,slice,onlygpus DefaultQOS=cards
add account smalllab QOS=cards
add user root Account=cpulab,gpulab
add user root Account=smalllab GrpTRES=mem=5G
exit
ACCOUNTS
daemon slurmctld "ss -Hltn | grep :6817" slurmctld -D
for node in cpu1 gpu1; do
    daemon "$node" "sinfo --noheader --nodes=$node --format=%T | grep -x idle" slurmd -D -N "$node"
done
# The accounts know of GPUs only once the controller has told them.
sacctmgr --immediate modify qos share set MaxTRESPerUser=gres/gpu=1 >/dev/null
sacctmgr --immediate modify qos onlygpus set MinTRESPerJob=gres/gpu=1 >/dev/null

SPOTATLAS_TEST_SLURM=1 "$@"
